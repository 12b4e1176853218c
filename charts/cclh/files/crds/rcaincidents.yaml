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
        description: Asks what broke in its namespace, and holds the answer in its
          status.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What to diagnose. Empty means this namespace, now.
            type: object
            properties:
              onset:
                description: About when the trouble began. Found if absent, and corrected
                  if late.
                type: string
                format: date-time
                x-kubernetes-validations:
                - message: must be a time between the years 2000 and 9000, such as
                    2027-01-02T03:04:30Z
                  rule: self >= timestamp('2000-01-01T00:00:00Z') && self < timestamp('9000-01-01T00:00:00Z')
              end:
                description: The last moment to look at.
                type: string
                format: date-time
                x-kubernetes-validations:
                - message: must be a time between the years 2000 and 9000, such as
                    2027-01-02T03:04:30Z
                  rule: self >= timestamp('2000-01-01T00:00:00Z') && self < timestamp('9000-01-01T00:00:00Z')
              selector:
                description: Look only at the pods that match, written as for kubectl
                  -l.
                type: string
                maxLength: 1024
              namespaces:
                description: Other namespaces to read as well, where the installer
                  allows it.
                type: array
                items:
                  type: string
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                maxItems: 19
                x-kubernetes-list-type: set
              model:
                description: An RCAModel of this namespace, a model that is mounted,
                  or shipped.
                type: string
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
              confirmed:
                description: What really happened. Labels the snapshot, and keeps
                  it for good.
                type: object
                properties:
                  culprit:
                    description: The pod, workload, node or external dependency that
                      was at fault.
                    type: string
                    maxLength: 320
                    minLength: 1
                  failureType:
                    description: How it failed, such as cpu.
                    type: string
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                required:
                - culprit
              suspend:
                description: While true, nothing is diagnosed or sent.
                type: boolean
            x-kubernetes-validations:
            - message: end must be after onset
              rule: '!has(self.onset) || !has(self.end) || self.onset < self.end'
            default: {}
          status:
            description: The latest diagnosis, and how the work on the current spec
              stands.
            type: object
            properties:
              observedGeneration:
                description: The generation that this status is about.
                type: integer
              conditions:
                description: Ready, and whatever else deserves attention.
                type: array
                items:
                  type: object
                  properties:
                    type:
                      description: What the condition is about.
                      type: string
                    status:
                      description: Whether it holds.
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      description: Why, as one stable word.
                      type: string
                    message:
                      description: Why, as a sentence.
                      type: string
                    lastTransitionTime:
                      description: When the status last changed.
                      type: string
                      format: date-time
                    observedGeneration:
                      description: The generation that it was set for.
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
                description: Set only under the verdict CulpritFound, so listings
                  blame no bystander.
                type: object
                properties:
                  name:
                    description: The first suspect's name.
                    type: string
                  failureType:
                    description: How it failed.
                    type: string
                  probability:
                    description: The chance that this is right, to two places.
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
                description: The value of the cclh.dev/rerun annotation whose run
                  has ended.
                type: string
              run:
                description: The work on the current spec.
                type: object
                properties:
                  id:
                    description: A digest of what was asked. When it changes, a new
                      run begins.
                    type: string
                  requestedAt:
                    description: The time that an empty spec means by now.
                    type: string
                    format: date-time
                  attempts:
                    description: How many attempts were begun.
                    type: integer
                  retryAt:
                    description: When the next attempt is due.
                    type: string
                    format: date-time
                  trigger:
                    description: 'What started the run: a new or changed Spec, the
                      Rerun annotation, another Model, an Alert with a new name or
                      a higher severity, or a Recheck while alerts fire.'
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
                description: The runs that gave a diagnosis, oldest first, including
                  the current one.
                type: array
                items:
                  type: object
                  properties:
                    trigger:
                      description: 'What started the run: a new or changed Spec, the
                        Rerun annotation, another Model, an Alert with a new name
                        or a higher severity, or a Recheck while alerts fire.'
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
                      description: What the data supported.
                      type: string
                      enum:
                      - CulpritFound
                      - NoAnomaly
                      - Inconclusive
                      - InsufficientData
                    summary:
                      description: The verdict in a sentence.
                      type: string
                    model:
                      description: The name and digest of the model.
                      type: string
                    onset:
                      description: When the fault began.
                      type: string
                      format: date-time
                    suspect:
                      description: The first suspect, under CulpritFound or Inconclusive.
                      type: string
                    workload:
                      description: That suspect's workload.
                      type: string
                    failureType:
                      description: That suspect's failure type.
                      type: string
                    snapshot:
                      description: The run's data, stored until retention deletes
                        them.
                      type: object
                      properties:
                        key:
                          description: Its place in the operator's storage.
                          type: string
                        scope:
                          description: A digest of what it was gathered for.
                          type: string
                        start:
                          description: The first moment that it covers.
                          type: string
                          format: date-time
                        end:
                          description: The last moment that it covers.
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
                description: The schedule of the runs that alerts start.
                type: object
                properties:
                  escalations:
                    description: How many new alert names and higher severities were
                      handled.
                    type: integer
                  alertRuns:
                    description: How many runs they started.
                    type: integer
                  rechecks:
                    description: How many rechecks followed the last such run.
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
                    description: The start of the alert that last started a run.
                    type: string
                    format: date-time
                  diagnosedOnset:
                    description: The onset that a rerun uses, if a follow-up gave
                      the diagnosis.
                    type: string
                    format: date-time
                  checkedUntil:
                    description: Up to when the data after the latest alert were diagnosed.
                    type: string
                    format: date-time
                  stallReported:
                    description: Whether the last notification reported a stall.
                    type: boolean
              snapshot:
                description: The data behind the diagnosis.
                type: object
                properties:
                  key:
                    description: Its place in the operator's storage.
                    type: string
                  scope:
                    description: A digest of what it was gathered for.
                    type: string
                  start:
                    description: The first moment that it covers.
                    type: string
                    format: date-time
                  end:
                    description: The last moment that it covers.
                    type: string
                    format: date-time
                required:
                - key
                - scope
                - start
                - end
              report:
                description: Where the report is served.
                type: object
                properties:
                  url:
                    description: The report. Whoever has this link can read it and
                      the snapshot.
                    type: string
                  apiPath:
                    description: The way to it through the API server, for kubectl
                      rca.
                    type: string
                required:
                - url
                - apiPath
              label:
                description: What spec.confirmed has been applied to.
                type: object
                properties:
                  culprit:
                    description: The pod, workload, node or external dependency that
                      was at fault.
                    type: string
                    maxLength: 320
                    minLength: 1
                  failureType:
                    description: How it failed, such as cpu.
                    type: string
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  snapshot:
                    description: The key of the snapshot that bears the label.
                    type: string
                required:
                - culprit
                - snapshot
              notifications:
                description: One receipt per webhook, for the latest message.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The webhook's name.
                      type: string
                    state:
                      description: 'Unknown: it may have arrived, so it is not sent
                        again.'
                      type: string
                      enum:
                      - Pending
                      - Sending
                      - Sent
                      - Failed
                      - Unknown
                    time:
                      description: When it reached this state.
                      type: string
                      format: date-time
                    attempts:
                      description: How many attempts were begun.
                      type: integer
                    retryAt:
                      description: When the next attempt is due.
                      type: string
                      format: date-time
                    message:
                      description: What came of the last attempt.
                      type: string
                  required:
                  - name
                  - state
                  - time
              alerts:
                description: The alerts that opened this incident.
                type: object
                properties:
                  names:
                    description: Their names, earliest first.
                    type: array
                    items:
                      type: string
                    maxItems: 20
                  total:
                    description: How many belong to this outage.
                    type: integer
                  firing:
                    description: How many of them still fire.
                    type: integer
                  resolvedAt:
                    description: When the last one ended.
                    type: string
                    format: date-time
                required:
                - names
                - total
                - firing
            default:
              observedGeneration: -1
