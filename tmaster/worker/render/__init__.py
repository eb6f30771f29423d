"""What runs in worker processes: templates, pillar compilation and custom modules. Nothing here imports Twisted."""
