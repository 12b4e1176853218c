# Where the vehicle is. The tile server follows the pose, which closes a cycle.
nodes:
  - name: dead_reckoner
    loop:
      period: 4
      callback:
        publish:
          - {topic: odometry, value_range: [0, 100], delay_range: [0, 1]}
    subscribe:
      - topic: body_rates
        valid_range: [-50, 50]
        watchdog: 10
        invalid_input_callback:
          fault: {affect_publish: {topic: odometry, value: 999, count: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: odometry, drop: 2}}
      - topic: wheel_ticks
        valid_range: [0, 400]
        watchdog: 10
        invalid_input_callback:
          fault: {affect_publish: {topic: odometry, drop: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: odometry, drop: 2}}

  - name: gnss_corrector
    subscribe:
      - topic: gnss_fix
        valid_range: [4, 24]
        watchdog: 35
        nominal_callback:
          publish:
            - {topic: global_fix, value_range: [0, 50], delay_range: [1, 2]}
        invalid_input_callback:
          publish:
            - {topic: global_fix, value_range: [999, 999], delay_range: [1, 2]}

  - name: tile_server
    loop:
      period: 40
      callback:
        publish:
          - {topic: map_tiles, value_range: [1, 9], delay_range: [2, 5]}
    subscribe:
      - topic: global_fix
        valid_range: [0, 50]
        watchdog: 35
        lost_input_callback:
          fault: {affect_publish: {topic: map_tiles, drop: 1}}
      - {topic: pose, valid_range: [0, 100], watchdog: 10}

  - name: scan_matcher
    loop:
      period: 20
      callback:
        publish:
          - {topic: matched_pose, value_range: [0, 100], delay_range: [2, 4]}
    subscribe:
      - topic: merged_cloud
        valid_range: [0, 200]
        watchdog: 20
        invalid_input_callback:
          fault: {affect_publish: {topic: matched_pose, value: 999, count: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: matched_pose, drop: 1}}
      - topic: map_tiles
        valid_range: [1, 9]
        watchdog: 65
        invalid_input_callback:
          fault: {affect_publish: {topic: matched_pose, drop: 2}}
        lost_input_callback:
          fault: {affect_publish: {topic: matched_pose, drop: 3}}

  - name: pose_filter
    loop:
      period: 5
      callback:
        publish:
          - {topic: pose, value_range: [0, 100], delay_range: [0, 1]}
    subscribe:
      - topic: odometry
        valid_range: [0, 100]
        watchdog: 10
        invalid_input_callback:
          fault: {affect_publish: {topic: pose, value: 999, count: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: pose, drop: 2}}
      - topic: matched_pose
        valid_range: [0, 100]
        watchdog: 35
        lost_input_callback:
          fault: {affect_publish: {topic: pose, drop: 7}}
      - {topic: global_fix, valid_range: [0, 50], watchdog: 35}

  - name: lane_matcher
    subscribe:
      - topic: lane_marks
        valid_range: [0, 6]
        watchdog: 15
        nominal_callback:
          publish:
            - {topic: lane_position, value_range: [-20, 20], delay_range: [0, 1]}
        invalid_input_callback:
          publish:
            - {topic: lane_position, value_range: [999, 999], delay_range: [0, 1]}
      - topic: pose
        valid_range: [0, 100]
        watchdog: 10
        lost_input_callback:
          fault: {affect_publish: {topic: lane_position, drop: 2}}
      - {topic: map_tiles, valid_range: [1, 9], watchdog: 65}
