"""Video domain adaptation by Adversarial Bipartite Graph learning."""
