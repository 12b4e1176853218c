inject_to: corner_radar
inject_at: 300
affect_publish: {topic: corner_echoes, drop: 25}
