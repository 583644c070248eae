import os

# The tensors are tiny and the tests run side by side. With more threads each spends its time waiting for the others.
os.environ.setdefault("OMP_NUM_THREADS", "1")
