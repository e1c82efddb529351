"""Algorithm 1 of Zamir et al.: training over the graph of domains."""
