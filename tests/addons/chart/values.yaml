persists: true
