"""Losses between many measures: all the pairs, or the nearest."""
