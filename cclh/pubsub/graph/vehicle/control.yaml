# Commands to the actuators, whose state feeds back, and two nodes that only watch.
nodes:
  - name: steering_controller
    loop:
      period: 5
      callback:
        publish:
          - {topic: steering_command, value_range: [-40, 40], delay_range: [0, 1]}
    subscribe:
      - topic: safe_trajectory
        valid_range: [0, 100]
        watchdog: 25
        invalid_input_callback:
          fault: {affect_publish: {topic: steering_command, value: 999, count: 2}}
        lost_input_callback:
          fault: {affect_publish: {topic: steering_command, drop: 5}}
      - topic: pose
        valid_range: [0, 100]
        watchdog: 10
        invalid_input_callback:
          fault: {affect_publish: {topic: steering_command, drop: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: steering_command, drop: 2}}
      - {topic: chassis_state, valid_range: [0, 100], watchdog: 10}

  - name: speed_controller
    loop:
      period: 5
      callback:
        publish:
          - {topic: pedal_command, value_range: [-100, 100], delay_range: [0, 1]}
    subscribe:
      - topic: safe_trajectory
        valid_range: [0, 100]
        watchdog: 25
        invalid_input_callback:
          fault: {affect_publish: {topic: pedal_command, value: 999, count: 2}}
        lost_input_callback:
          fault: {affect_publish: {topic: pedal_command, drop: 5}}
      - topic: odometry
        valid_range: [0, 100]
        watchdog: 10
        invalid_input_callback:
          fault: {affect_publish: {topic: pedal_command, drop: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: pedal_command, drop: 2}}
      - {topic: chassis_state, valid_range: [0, 100], watchdog: 10}

  - name: emergency_brake
    loop:
      period: 5
      callback:
        publish:
          - {topic: brake_request, value_range: [0, 1], delay_range: [0, 0]}
    subscribe:
      - topic: front_echoes
        valid_range: [0, 64]
        watchdog: 10
        invalid_input_callback:
          fault: {affect_publish: {topic: brake_request, value: 999, count: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: brake_request, drop: 2}}
      - topic: sonar_ranges
        valid_range: [0, 8]
        watchdog: 35
        lost_input_callback:
          fault: {affect_publish: {topic: brake_request, drop: 7}}

  - name: command_gate
    loop:
      period: 5
      callback:
        publish:
          - {topic: actuation, value_range: [0, 100], delay_range: [0, 1]}
    subscribe:
      - topic: steering_command
        valid_range: [-40, 40]
        watchdog: 10
        invalid_input_callback:
          fault: {affect_publish: {topic: actuation, drop: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: actuation, drop: 2}}
      - topic: pedal_command
        valid_range: [-100, 100]
        watchdog: 10
        invalid_input_callback:
          fault: {affect_publish: {topic: actuation, drop: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: actuation, drop: 2}}
      - {topic: brake_request, valid_range: [0, 1], watchdog: 10}

  - name: drive_by_wire
    subscribe:
      - topic: actuation
        valid_range: [0, 100]
        watchdog: 10
        nominal_callback:
          publish:
            - {topic: chassis_state, value_range: [0, 100], delay_range: [1, 1]}
        invalid_input_callback:
          publish:
            - {topic: chassis_state, value_range: [999, 999], delay_range: [1, 1]}

  - name: cabin_display
    subscribe:
      - {topic: route, valid_range: [1, 60], watchdog: 70}
      - {topic: manoeuvre, valid_range: [0, 9], watchdog: 35}
      - {topic: vehicle_health, valid_range: [0, 3], watchdog: 40}

  - name: health_monitor
    loop:
      period: 25
      callback:
        publish:
          - {topic: vehicle_health, value_range: [0, 3], delay_range: [0, 1]}
    subscribe:
      - {topic: pose, valid_range: [0, 100], watchdog: 10}
      - {topic: tracks, valid_range: [0, 120], watchdog: 20}
      - topic: chassis_state
        valid_range: [0, 100]
        watchdog: 10
        invalid_input_callback:
          fault: {affect_publish: {topic: vehicle_health, value: 999, count: 1}}
        lost_input_callback:
          fault: {affect_publish: {topic: vehicle_health, drop: 1}}

  - name: event_recorder
    subscribe:
      - {topic: tracks, valid_range: [0, 120], watchdog: 20}
      - {topic: actuation, valid_range: [0, 100], watchdog: 10}
      - {topic: vehicle_health, valid_range: [0, 3], watchdog: 40}
