"""The machinery behind the notebooks: cells, runs, a store of results, and what is computed from them."""
