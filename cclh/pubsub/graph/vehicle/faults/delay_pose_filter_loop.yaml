inject_to: pose_filter
inject_at: 300
affect_loop: {delay: 50, count: 4}
