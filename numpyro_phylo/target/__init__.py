"""A model as a sampler sees it: tree sites, their coordinates and the surrogate."""
