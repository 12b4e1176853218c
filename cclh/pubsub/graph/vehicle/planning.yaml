# From a destination and the scene to a checked trajectory.
nodes:
  - name: mission_console
    loop:
      period: 40
      callback:
        publish:
          - {topic: destination, value_range: [1, 30], delay_range: [0, 2]}

  - name: route_planner
    loop:
      period: 40
      callback:
        publish:
          - {topic: route, value_range: [1, 60], delay_range: [2, 6]}
    subscribe:
      - topic: destination
        valid_range: [1, 30]
        watchdog: 65
        invalid_input_callback:
          fault: {affect_publish: {topic: route, drop: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: route, drop: 1}}
      - topic: map_tiles
        valid_range: [1, 9]
        watchdog: 65
        lost_input_callback:
          fault: {affect_publish: {topic: route, drop: 1}}
      - {topic: pose, valid_range: [0, 100], watchdog: 10}

  - name: motion_predictor
    subscribe:
      - topic: tracks
        valid_range: [0, 120]
        watchdog: 20
        nominal_callback:
          publish:
            - {topic: forecasts, value_range: [0, 120], delay_range: [1, 3]}
        invalid_input_callback:
          publish:
            - {topic: forecasts, value_range: [999, 999], delay_range: [1, 3]}
      - {topic: map_tiles, valid_range: [1, 9], watchdog: 65}

  - name: behaviour_arbiter
    loop:
      period: 20
      callback:
        publish:
          - {topic: manoeuvre, value_range: [0, 9], delay_range: [1, 2]}
    subscribe:
      - topic: route
        valid_range: [1, 60]
        watchdog: 70
        lost_input_callback:
          fault: {affect_publish: {topic: manoeuvre, drop: 3}}
      - topic: forecasts
        valid_range: [0, 120]
        watchdog: 20
        invalid_input_callback:
          fault: {affect_publish: {topic: manoeuvre, value: 999, count: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: manoeuvre, drop: 1}}
      - topic: signal_state
        valid_range: [0, 3]
        watchdog: 35
        invalid_input_callback:
          fault: {affect_publish: {topic: manoeuvre, drop: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: manoeuvre, drop: 1}}
      - {topic: lane_position, valid_range: [-20, 20], watchdog: 15}

  - name: path_planner
    loop:
      period: 10
      callback:
        publish:
          - {topic: path, value_range: [0, 100], delay_range: [1, 3]}
    subscribe:
      - topic: manoeuvre
        valid_range: [0, 9]
        watchdog: 35
        invalid_input_callback:
          fault: {affect_publish: {topic: path, value: 999, count: 2}}
        lost_input_callback:
          fault: {affect_publish: {topic: path, drop: 3}}
      - topic: free_space
        valid_range: [0, 100]
        watchdog: 35
        invalid_input_callback:
          fault: {affect_publish: {topic: path, drop: 2}}
        lost_input_callback:
          fault: {affect_publish: {topic: path, drop: 3}}
      - topic: lane_position
        valid_range: [-20, 20]
        watchdog: 15
        lost_input_callback:
          fault: {affect_publish: {topic: path, drop: 1}}
      - topic: pose
        valid_range: [0, 100]
        watchdog: 10
        invalid_input_callback:
          fault: {affect_publish: {topic: path, drop: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: path, drop: 1}}

  - name: speed_profiler
    subscribe:
      - topic: path
        valid_range: [0, 100]
        watchdog: 20
        nominal_callback:
          publish:
            - {topic: trajectory, value_range: [0, 100], delay_range: [1, 2]}
        invalid_input_callback:
          publish:
            - {topic: trajectory, value_range: [999, 999], delay_range: [1, 2]}
      - topic: forecasts
        valid_range: [0, 120]
        watchdog: 20
        lost_input_callback:
          fault: {affect_publish: {topic: trajectory, drop: 2}}

  - name: collision_checker
    subscribe:
      - topic: trajectory
        valid_range: [0, 100]
        watchdog: 20
        nominal_callback:
          publish:
            - {topic: safe_trajectory, value_range: [0, 100], delay_range: [0, 1]}
        invalid_input_callback:
          publish:
            - {topic: safe_trajectory, value_range: [999, 999], delay_range: [0, 1]}
      - {topic: free_space, valid_range: [0, 100], watchdog: 35}
      - topic: radar_targets
        valid_range: [0, 96]
        watchdog: 20
        invalid_input_callback:
          fault: {affect_publish: {topic: safe_trajectory, drop: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: safe_trajectory, drop: 2}}
