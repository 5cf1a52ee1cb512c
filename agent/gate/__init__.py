"""The performance gate: reduces traces to profiles, and judges a head against a base."""
