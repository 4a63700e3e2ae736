"""The kinds of target. Each says how it is checked, learned and doubted."""
