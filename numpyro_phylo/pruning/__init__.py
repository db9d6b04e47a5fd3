"""The phylogenetic likelihood and its two back ends."""
