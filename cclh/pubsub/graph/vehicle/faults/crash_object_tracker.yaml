inject_to: object_tracker
inject_at: 300
crash: true
