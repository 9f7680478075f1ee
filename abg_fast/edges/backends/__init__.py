"""Who carries out the slab operations. `pytorch.py` defines them, and `choice.py` picks a backend."""

from abg_fast.edges.backends.catalogue import Backend as Backend
from abg_fast.edges.backends.choice import choose_backend as choose_backend
