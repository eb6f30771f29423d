"""Generated pillar trees, compiled by stock Salt (`stock.py`) and by tmaster (`ours.py`)."""
