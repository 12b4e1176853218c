# Made by charts/generate.py.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rcaincidents.cclh.dev
spec:
  group: cclh.dev
  scope: Namespaced
  names:
    kind: RCAIncident
    plural: rcaincidents
    singular: rcaincident
    shortNames:
    - rcai
    categories:
    - rca
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Status
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      priority: 0
    - name: Verdict
      type: string
      jsonPath: .status.verdict
      priority: 0
    - name: Culprit
      type: string
      jsonPath: .status.culprit.name
      priority: 0
    - name: Type
      type: string
      jsonPath: .status.culprit.failureType
      priority: 0
    - name: Probability
      type: number
      jsonPath: .status.culprit.probability
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    - name: Onset
      type: string
      jsonPath: .status.onset
      priority: 1
    - name: Firing
      type: integer
      jsonPath: .status.alerts.firing
      priority: 1
    - name: Model
      type: string
      jsonPath: .status.model
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Requests a root cause analysis of its namespace. The status holds
          the diagnosis.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The time window and pods to diagnose. Defaults to the whole
              namespace, up to now.
            type: object
            properties:
              onset:
                description: The approximate start time of the fault. If omitted,
                  the onset is detected. If the data show an earlier onset, the diagnosis
                  uses that.
                type: string
                format: date-time
                x-kubernetes-validations:
                - message: must be a time between the years 2000 and 9000, such as
                    2027-01-02T03:04:30Z
                  rule: self >= timestamp('2000-01-01T00:00:00Z') && self < timestamp('9000-01-01T00:00:00Z')
              end:
                description: The end of the time window; must be after onset. If both
                  are omitted, the window ends when the run is requested.
                type: string
                format: date-time
                x-kubernetes-validations:
                - message: must be a time between the years 2000 and 9000, such as
                    2027-01-02T03:04:30Z
                  rule: self >= timestamp('2000-01-01T00:00:00Z') && self < timestamp('9000-01-01T00:00:00Z')
              selector:
                description: A label selector, in the syntax of kubectl -l, that restricts
                  the diagnosis to matching pods.
                type: string
                maxLength: 1024
              namespaces:
                description: Additional namespaces to collect data from. Each must
                  be allowed by the chart value crossNamespace.
                type: array
                items:
                  type: string
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                maxItems: 19
                x-kubernetes-list-type: set
              model:
                description: 'The model to use: the name of an RCAModel in this namespace,
                  the name of a mounted model, or shipped. Defaults to the namespace''s
                  promoted model, or else the installed default. Changing it diagnoses
                  the stored snapshot again.'
                type: string
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
              confirmed:
                description: The confirmed root cause. Setting it labels the stored
                  snapshot as a training case and exempts it from retention.
                type: object
                properties:
                  culprit:
                    description: The name of the pod, workload, node or external dependency
                      that caused the incident. It must exist in the stored snapshot.
                    type: string
                    maxLength: 320
                    minLength: 1
                  failureType:
                    description: The culprit's failure type, such as cpu.
                    type: string
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                required:
                - culprit
              suspend:
                description: If true, no diagnosis is run and no notification is sent.
                type: boolean
            x-kubernetes-validations:
            - message: end must be after onset
              rule: '!has(self.onset) || !has(self.end) || self.onset < self.end'
            default: {}
          status:
            description: The latest diagnosis and the progress of the current run.
            type: object
            properties:
              observedGeneration:
                description: The last metadata.generation that the operator processed,
                  or -1 before the first reconciliation.
                type: integer
              conditions:
                description: The current conditions. Ready summarizes the state; Reconciling
                  and Stalled are present only while they are true.
                type: array
                items:
                  type: object
                  properties:
                    type:
                      description: The type of the condition, such as Ready.
                      type: string
                    status:
                      description: 'The status of the condition: True, False or Unknown.'
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      description: A stable, machine-readable reason for the status,
                        in CamelCase.
                      type: string
                    message:
                      description: A human-readable explanation of the status.
                      type: string
                    lastTransitionTime:
                      description: When the condition's status last changed.
                      type: string
                      format: date-time
                    observedGeneration:
                      description: The metadata.generation for which the condition
                        was set.
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  - observedGeneration
                maxItems: 16
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              verdict:
                description: What the data support.
                type: string
                enum:
                - CulpritFound
                - NoAnomaly
                - Inconclusive
                - InsufficientData
              summary:
                description: The verdict in a sentence.
                type: string
              onset:
                description: When the fault began, as given or found.
                type: string
                format: date-time
              suspects:
                description: Best first.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The name of the pod, workload, node or external
                        dependency.
                      type: string
                    kind:
                      description: What it names.
                      type: string
                      enum:
                      - pod
                      - workload
                      - node
                      - external
                    workload:
                      description: The workload that it is or belongs to.
                      type: string
                    probability:
                      description: The chance that it is the culprit.
                      type: number
                      maximum: 1
                      minimum: 0
                    failureType:
                      description: How it failed, if it is the culprit.
                      type: string
                    evidence:
                      description: What moved, strongest first.
                      type: array
                      items:
                        type: object
                        properties:
                          source:
                            description: The snapshot table that shows it.
                            type: string
                            enum:
                            - metrics
                            - spans
                            - logs
                            - events
                          signal:
                            description: A metric's name, a span measure, a log template
                              or an event's reason.
                            type: string
                          measure:
                            description: What was measured on spans or logs, such
                              as self time or step.
                            type: string
                          operation:
                            description: The spans' operation, if only one.
                            type: string
                          entity:
                            description: The instance or workload on which it was
                              measured.
                            type: string
                          peer:
                            description: The callee, if it was measured on calls.
                            type: string
                          before:
                            description: The usual value before the onset.
                            type: number
                          after:
                            description: The value after the onset.
                            type: number
                          since:
                            description: When it first left its usual range.
                            type: string
                            format: date-time
                          message:
                            description: The same, as a sentence.
                            type: string
                        required:
                        - source
                        - signal
                        - entity
                        - message
                      maxItems: 6
                    path:
                      description: From the suspect to the farthest workload that
                        shows symptoms.
                      type: array
                      items:
                        type: string
                      maxItems: 16
                  required:
                  - name
                  - kind
                  - probability
                maxItems: 5
              dataIssues:
                description: Data that were missing, not used or converted. Blocking
                  issues come first.
                type: array
                items:
                  type: object
                  properties:
                    source:
                      description: 'The source of the data: cluster, metrics, traces,
                        logs, files or baseline.'
                      type: string
                      maxLength: 63
                    reason:
                      description: The kind of issue, as one stable word.
                      type: string
                      enum:
                      - UnmatchedNames
                      - RowsOutsideWindow
                      - NoValues
                      - WindowNotCovered
                      - PodsNotCovered
                      - SourceUnavailable
                      - SourcePartial
                      - CountersConverted
                      - EarlierOutage
                    message:
                      description: Which data are affected, and why.
                      type: string
                      maxLength: 600
                    blocking:
                      description: Whether it rules out the verdict NoAnomaly.
                      type: boolean
                  required:
                  - source
                  - reason
                  - message
                  - blocking
                maxItems: 12
              model:
                description: The name and digest of the model that answered.
                type: string
              culprit:
                description: The root cause. Set only if the verdict is CulpritFound.
                type: object
                properties:
                  name:
                    description: The name of the top-ranked suspect.
                    type: string
                  failureType:
                    description: The culprit's most probable failure type.
                    type: string
                  probability:
                    description: The probability that this suspect is the root cause,
                      rounded to two decimal places.
                    type: number
                required:
                - name
                - probability
              diagnosedAt:
                description: When the diagnosis was made.
                type: string
                format: date-time
              verdictSince:
                description: The diagnosedAt of the run that last changed the diagnosis.
                type: string
                format: date-time
              lastRerun:
                description: The value of the cclh.dev/rerun annotation when the last
                  run ended.
                type: string
              run:
                description: The run in progress, or else the last run.
                type: object
                properties:
                  id:
                    description: A digest of the spec fields that select the data
                      and of the rerun annotation, followed by the model name. A new
                      run starts when it changes.
                    type: string
                  requestedAt:
                    description: When the run was requested. It is the end of the
                      window if neither an onset nor an end is set.
                    type: string
                    format: date-time
                  attempts:
                    description: The number of attempts started.
                    type: integer
                  retryAt:
                    description: When the next attempt is scheduled.
                    type: string
                    format: date-time
                  trigger:
                    description: 'What started the run: Spec (the incident was created
                      or edited), Rerun (the cclh.dev/rerun annotation), Model (spec.model
                      changed), Alert (a new alert name or a higher severity), or
                      Recheck (a periodic run while alerts fire).'
                    type: string
                    enum:
                    - Spec
                    - Rerun
                    - Model
                    - Alert
                    - Recheck
                  onset:
                    description: The onset that replaces spec.onset and spec.end for
                      this run.
                    type: string
                    format: date-time
                  since:
                    description: If set, the run searches for an onset from this time
                      to now.
                    type: string
                    format: date-time
                required:
                - id
                - requestedAt
              history:
                description: A bounded list of the runs that produced a diagnosis,
                  oldest first, including the current diagnosis.
                type: array
                items:
                  type: object
                  properties:
                    trigger:
                      description: 'What started the run: Spec (the incident was created
                        or edited), Rerun (the cclh.dev/rerun annotation), Model (spec.model
                        changed), Alert (a new alert name or a higher severity), or
                        Recheck (a periodic run while alerts fire).'
                      type: string
                      enum:
                      - Spec
                      - Rerun
                      - Model
                      - Alert
                      - Recheck
                    scope:
                      description: A digest of the spec fields that select the data.
                      type: string
                    diagnosedAt:
                      description: When the diagnosis was made.
                      type: string
                      format: date-time
                    verdict:
                      description: The verdict of the run.
                      type: string
                      enum:
                      - CulpritFound
                      - NoAnomaly
                      - Inconclusive
                      - InsufficientData
                    summary:
                      description: A one-sentence summary of the diagnosis.
                      type: string
                    model:
                      description: The name and digest of the model.
                      type: string
                    onset:
                      description: The estimated start time of the fault.
                      type: string
                      format: date-time
                    suspect:
                      description: The name of the top-ranked suspect, if the verdict
                        is CulpritFound or Inconclusive.
                      type: string
                    workload:
                      description: The workload of the top-ranked suspect.
                      type: string
                    failureType:
                      description: The failure type of the top-ranked suspect.
                      type: string
                    snapshot:
                      description: The snapshot that the run diagnosed. Retention
                        may have deleted it since.
                      type: object
                      properties:
                        key:
                          description: The snapshot's key in the operator's storage.
                          type: string
                        scope:
                          description: A digest of the spec fields that selected the
                            snapshot's data.
                          type: string
                        start:
                          description: The start of the snapshot's time window.
                          type: string
                          format: date-time
                        end:
                          description: The end of the snapshot's time window.
                          type: string
                          format: date-time
                      required:
                      - key
                      - scope
                      - start
                      - end
                  required:
                  - trigger
                  - scope
                  - diagnosedAt
                  - verdict
                  - summary
                  - model
                maxItems: 12
              followUp:
                description: The scheduling state of follow-up runs, which are started
                  by new alerts and by rechecks.
                type: object
                properties:
                  escalations:
                    description: The number of escalations (new alert names and higher
                      severities) processed.
                    type: integer
                  alertRuns:
                    description: The number of runs started by escalations.
                    type: integer
                  rechecks:
                    description: The number of rechecks since the last run started
                      by an escalation.
                    type: integer
                  lastRunAt:
                    description: When the last run ended.
                    type: string
                    format: date-time
                  recheckAt:
                    description: The earliest time of the next recheck, if one is
                      needed.
                    type: string
                    format: date-time
                  alertOnset:
                    description: The start time of the last alert that started a run.
                    type: string
                    format: date-time
                  diagnosedOnset:
                    description: The onset that a rerun uses, if a follow-up run produced
                      the current diagnosis.
                    type: string
                    format: date-time
                  checkedUntil:
                    description: The time up to which the data after the latest alert
                      have been diagnosed.
                    type: string
                    format: date-time
                  stallReported:
                    description: Whether the last notification reported a stall.
                    type: boolean
              snapshot:
                description: The stored snapshot from which the diagnosis was made.
                type: object
                properties:
                  key:
                    description: The snapshot's key in the operator's storage.
                    type: string
                  scope:
                    description: A digest of the spec fields that selected the snapshot's
                      data.
                    type: string
                  start:
                    description: The start of the snapshot's time window.
                    type: string
                    format: date-time
                  end:
                    description: The end of the snapshot's time window.
                    type: string
                    format: date-time
                required:
                - key
                - scope
                - start
                - end
              report:
                description: Links to the report. Absent if the snapshot could not
                  be stored.
                type: object
                properties:
                  url:
                    description: 'The URL of the HTML report. It contains a token:
                      anyone with the URL can read the report and the snapshot.'
                    type: string
                  apiPath:
                    description: The base path of the report and snapshot on the API
                      server's service proxy, used by kubectl rca.
                    type: string
                required:
                - url
                - apiPath
              label:
                description: The label that was stored for spec.confirmed.
                type: object
                properties:
                  culprit:
                    description: The name of the pod, workload, node or external dependency
                      that caused the incident. It must exist in the stored snapshot.
                    type: string
                    maxLength: 320
                    minLength: 1
                  failureType:
                    description: The culprit's failure type, such as cpu.
                    type: string
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  snapshot:
                    description: The storage key of the labeled snapshot.
                    type: string
                required:
                - culprit
                - snapshot
              notifications:
                description: The delivery status of the latest notification, one entry
                  per webhook.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The name of the webhook in the chart value notifications.
                      type: string
                    state:
                      description: The delivery state. Unknown means that the webhook
                        may have received the notification, so it is not retried.
                      type: string
                      enum:
                      - Pending
                      - Sending
                      - Sent
                      - Failed
                      - Unknown
                    time:
                      description: When the delivery entered this state.
                      type: string
                      format: date-time
                    attempts:
                      description: The number of delivery attempts started.
                      type: integer
                    retryAt:
                      description: When the next attempt is scheduled.
                      type: string
                      format: date-time
                    message:
                      description: The result of the last attempt.
                      type: string
                  required:
                  - name
                  - state
                  - time
              alerts:
                description: A summary of the alerts and monitor alarms grouped into
                  this incident.
                type: object
                properties:
                  names:
                    description: The distinct alert names, in order of arrival.
                    type: array
                    items:
                      type: string
                    maxItems: 20
                  total:
                    description: The number of alerts grouped into this incident.
                    type: integer
                  firing:
                    description: The number of the incident's alerts that are still
                      firing.
                    type: integer
                  resolvedAt:
                    description: When the last alert ended. Absent while any alert
                      is firing.
                    type: string
                    format: date-time
                required:
                - names
                - total
                - firing
            default:
              observedGeneration: -1
