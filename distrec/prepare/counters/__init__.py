"""The passes that give each row its counters, as they stood at its time.

Every row is spilled as an event, and as a query for each view of it. A task takes a range of keys through
time, a slice at a time, so that a key with half the rows needs no more memory than another. It spills its
answers by row, where encoding finds them.
"""
