"""The body of a kernel that finds where `x[i]` lies among sorted `edges`."""

BISECTION = """
low, high = 0, edges.size - 1
while True:
    middle = 1 + (low + high) // 2
    if edges[middle] < x[i]:
        low = middle
    elif edges[middle - 1] > x[i]:
        high = middle - 1
    else:
        break
x[i] = middle
"""
