"""Who carries out the slab operations. `pytorch.py` defines them, and `choice.py` picks a backend."""
