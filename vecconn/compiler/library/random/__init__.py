"""`np.random.Generator`, drawing what NumPy draws."""
