inject_to: path_planner
inject_at: 300
affect_loop: {drop: 25}
