"""What each column does to a fitted function, in closed form. docs/explanations.md has the formulas.

All of it runs on the host, and averages over independent columns, each distributed as in the training rows.
"""
