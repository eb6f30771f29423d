"""What runs in worker processes: templates, pillar compilation and site code. Nothing here imports Twisted."""
