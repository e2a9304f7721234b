"""The inner loops, each written over staged values for both back ends."""
