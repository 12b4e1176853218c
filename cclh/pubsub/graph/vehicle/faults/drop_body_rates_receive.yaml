inject_to: dead_reckoner
inject_at: 300
affect_receive: {topic: body_rates, drop: 60}
