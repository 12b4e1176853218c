inject_to: front_camera
inject_at: 300
crash: true
