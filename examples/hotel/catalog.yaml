cells: [eu-west]
