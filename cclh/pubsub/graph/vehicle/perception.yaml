# From images, scans and echoes to lanes, signals and tracked objects.
nodes:
  - name: front_rectifier
    subscribe:
      - topic: front_image
        valid_range: [0, 255]
        watchdog: 10
        nominal_callback:
          publish:
            - {topic: front_frame, value_range: [0, 255], delay_range: [1, 1]}
        invalid_input_callback:
          publish:
            - {topic: front_frame, value_range: [999, 999], delay_range: [1, 1]}

  - name: rear_rectifier
    subscribe:
      - topic: rear_image
        valid_range: [0, 255]
        watchdog: 20
        nominal_callback:
          publish:
            - {topic: rear_frame, value_range: [0, 255], delay_range: [1, 1]}
        invalid_input_callback:
          publish:
            - {topic: rear_frame, value_range: [999, 999], delay_range: [1, 1]}

  - name: roof_deskewer
    subscribe:
      - topic: roof_scan
        valid_range: [0, 200]
        watchdog: 20
        nominal_callback:
          publish:
            - {topic: roof_cloud, value_range: [0, 200], delay_range: [1, 2]}
        invalid_input_callback:
          publish:
            - {topic: roof_cloud, value_range: [999, 999], delay_range: [1, 2]}
      - topic: odometry
        valid_range: [0, 100]
        watchdog: 10
        lost_input_callback:
          fault: {affect_publish: {topic: roof_cloud, drop: 1}}

  - name: bumper_deskewer
    subscribe:
      - topic: bumper_scan
        valid_range: [0, 60]
        watchdog: 20
        nominal_callback:
          publish:
            - {topic: bumper_cloud, value_range: [0, 60], delay_range: [1, 1]}
        invalid_input_callback:
          publish:
            - {topic: bumper_cloud, value_range: [999, 999], delay_range: [1, 1]}
      - {topic: odometry, valid_range: [0, 100], watchdog: 10}

  - name: cloud_merger
    loop:
      period: 10
      callback:
        publish:
          - {topic: merged_cloud, value_range: [0, 200], delay_range: [1, 2]}
    subscribe:
      - topic: roof_cloud
        valid_range: [0, 200]
        watchdog: 20
        invalid_input_callback:
          fault: {affect_publish: {topic: merged_cloud, value: 999, count: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: merged_cloud, drop: 2}}
      - {topic: bumper_cloud, valid_range: [0, 60], watchdog: 20}

  - name: ground_filter
    subscribe:
      - topic: merged_cloud
        valid_range: [0, 200]
        watchdog: 20
        nominal_callback:
          publish:
            - {topic: obstacle_points, value_range: [0, 200], delay_range: [1, 2]}
        invalid_input_callback:
          publish:
            - {topic: obstacle_points, value_range: [999, 999], delay_range: [1, 2]}

  - name: cloud_clusterer
    subscribe:
      - topic: obstacle_points
        valid_range: [0, 200]
        watchdog: 20
        nominal_callback:
          publish:
            - {topic: clusters, value_range: [0, 90], delay_range: [1, 3]}
        invalid_input_callback:
          publish:
            - {topic: clusters, value_range: [999, 999], delay_range: [1, 3]}

  - name: image_detector
    loop:
      period: 10
      callback:
        publish:
          - {topic: image_boxes, value_range: [0, 90], delay_range: [2, 4]}
    subscribe:
      - topic: front_frame
        valid_range: [0, 255]
        watchdog: 10
        invalid_input_callback:
          fault: {affect_publish: {topic: image_boxes, value: 999, count: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: image_boxes, drop: 1}}
      - topic: rear_frame
        valid_range: [0, 255]
        watchdog: 20
        lost_input_callback:
          fault: {affect_publish: {topic: image_boxes, drop: 2}}

  - name: lane_finder
    subscribe:
      - topic: front_frame
        valid_range: [0, 255]
        watchdog: 10
        nominal_callback:
          publish:
            - {topic: lane_marks, value_range: [0, 6], delay_range: [1, 2]}
        invalid_input_callback:
          publish:
            - {topic: lane_marks, value_range: [999, 999], delay_range: [1, 2]}

  - name: signal_reader
    loop:
      period: 20
      callback:
        publish:
          - {topic: signal_state, value_range: [0, 3], delay_range: [1, 2]}
    subscribe:
      - topic: front_frame
        valid_range: [0, 255]
        watchdog: 10
        invalid_input_callback:
          fault: {affect_publish: {topic: signal_state, drop: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: signal_state, drop: 1}}
      - {topic: signal_phases, valid_range: [0, 7], watchdog: 45}
      - topic: map_tiles
        valid_range: [1, 9]
        watchdog: 65
        lost_input_callback:
          fault: {affect_publish: {topic: signal_state, drop: 3}}

  - name: radar_fuser
    loop:
      period: 10
      callback:
        publish:
          - {topic: radar_targets, value_range: [0, 96], delay_range: [0, 1]}
    subscribe:
      - topic: front_echoes
        valid_range: [0, 64]
        watchdog: 10
        invalid_input_callback:
          fault: {affect_publish: {topic: radar_targets, value: 999, count: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: radar_targets, drop: 1}}
      - topic: corner_echoes
        valid_range: [0, 32]
        watchdog: 20
        invalid_input_callback:
          fault: {affect_publish: {topic: radar_targets, drop: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: radar_targets, drop: 2}}
      - {topic: wheel_ticks, valid_range: [0, 400], watchdog: 10}

  - name: object_tracker
    loop:
      period: 10
      callback:
        publish:
          - {topic: tracks, value_range: [0, 120], delay_range: [1, 2]}
    subscribe:
      - topic: clusters
        valid_range: [0, 90]
        watchdog: 25
        invalid_input_callback:
          fault: {affect_publish: {topic: tracks, value: 999, count: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: tracks, drop: 2}}
      - topic: image_boxes
        valid_range: [0, 90]
        watchdog: 20
        lost_input_callback:
          fault: {affect_publish: {topic: tracks, drop: 2}}
      - {topic: radar_targets, valid_range: [0, 96], watchdog: 20}
      - topic: pose
        valid_range: [0, 100]
        watchdog: 10
        lost_input_callback:
          fault: {affect_publish: {topic: tracks, drop: 1}}

  - name: occupancy_grid
    loop:
      period: 20
      callback:
        publish:
          - {topic: free_space, value_range: [0, 100], delay_range: [1, 3]}
    subscribe:
      - topic: obstacle_points
        valid_range: [0, 200]
        watchdog: 20
        invalid_input_callback:
          fault: {affect_publish: {topic: free_space, value: 999, count: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: free_space, drop: 1}}
      - {topic: sonar_ranges, valid_range: [0, 8], watchdog: 35}
      - topic: pose
        valid_range: [0, 100]
        watchdog: 10
        invalid_input_callback:
          fault: {affect_publish: {topic: free_space, drop: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: free_space, drop: 1}}
