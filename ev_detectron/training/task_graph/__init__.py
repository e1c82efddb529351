"""Algorithm 1 of Zamir et al.: training over the task graph, whose nodes are domains."""
