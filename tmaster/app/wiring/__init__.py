"""The parts of `services.py`: each module picks the implementations of one area and joins them."""
