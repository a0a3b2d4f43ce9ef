"""Tables, plots, the papers' claims, and the execution of notebooks."""
