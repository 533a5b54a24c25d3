"""Passes over the IR: inlining, and where each object lives."""
