inject_to: roof_lidar
inject_at: 300
affect_loop: {delay: 60, count: 4}
