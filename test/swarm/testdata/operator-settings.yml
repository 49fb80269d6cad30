seeds: [alpha:4001, beta:4001]
api: ":4080"
