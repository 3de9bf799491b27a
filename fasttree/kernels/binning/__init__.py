"""From numbers to bins: the edges, each value's bin, and the binned table's layouts."""
