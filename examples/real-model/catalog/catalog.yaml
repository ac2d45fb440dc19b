cells: [default]
