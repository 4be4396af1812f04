"""Dictionaries, attribution graphs and interventions."""
