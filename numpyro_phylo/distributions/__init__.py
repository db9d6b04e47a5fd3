"""NumPyro distributions over trees and alignments."""
