inject_to: ground_filter
inject_at: 300
crash: true
