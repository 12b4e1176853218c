inject_to: motion_predictor
inject_at: 300
affect_receive: {topic: tracks, drop: 25}
