# Generated from crates/api/src/crd/start_log.rs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: startlogs.rampmeter.dev
spec:
  group: rampmeter.dev
  names:
    categories:
    - rampmeter
    kind: StartLog
    plural: startlogs
    singular: startlog
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          How a namespace's latest pods started, for `rampmeter report`. The controller
          writes it, and paces by none of it.
        properties:
          spec:
            properties:
              incompleteUntil:
                description: Some starts that began up to this time are left out, for lack of room.
                nullable: true
                type: string
              starts:
                description: >-
                  The latest starts, oldest first. Each time in one counts the seconds since it
                  began.
                items:
                  properties:
                    began:
                      description: When it was created, or came back after its node's reboot.
                      type: string
                    ended:
                      description: When it was deleted or failed for good, if it was never Ready.
                      format: int32
                      nullable: true
                      type: integer
                    failure:
                      description: The last run that did not last.
                      nullable: true
                      properties:
                        exitCode:
                          description: The container's exit code.
                          format: int32
                          type: integer
                        from:
                          description: When it began.
                          format: int32
                          type: integer
                        reason:
                          description: The kubelet's reason, such as Error or OOMKilled.
                          nullable: true
                          type: string
                        until:
                          description: When it ended.
                          format: int32
                          type: integer
                      required:
                      - exitCode
                      - from
                      - until
                      type: object
                    held:
                      description: When its waiter began, or 0 if its gate held it.
                      format: int32
                      nullable: true
                      type: integer
                    heldFor:
                      description: What held it last.
                      nullable: true
                      type: string
                    launched:
                      description: When its app first ran.
                      format: int32
                      nullable: true
                      type: integer
                    node:
                      description: Its node, if it got one.
                      nullable: true
                      type: string
                    nodeMillicores:
                      description: That node's allocatable CPU.
                      format: int64
                      nullable: true
                      type: integer
                    pacing:
                      description: waiter, gate, cheap, observed or none.
                      type: string
                    pod:
                      description: The pod's name.
                      type: string
                    ready:
                      description: When its containers were Ready.
                      format: int32
                      nullable: true
                      type: integer
                    relaunched:
                      description: When the run after that began.
                      format: int32
                      nullable: true
                      type: integer
                    released:
                      description: When that hold ended.
                      format: int32
                      nullable: true
                      type: integer
                    restarts:
                      description: Those of its apps and sidecars, on the way to Ready.
                      format: int32
                      nullable: true
                      type: integer
                    scheduled:
                      description: When it got its node.
                      format: int32
                      nullable: true
                      type: integer
                    went:
                      description: How its waiter left.
                      nullable: true
                      type: string
                    workload:
                      description: Such as Deployment/web.
                      type: string
                  required:
                  - began
                  - pacing
                  - pod
                  - workload
                  type: object
                maxItems: 200
                type: array
            required:
            - starts
            type: object
        required:
        - spec
        title: StartLog
        type: object
    served: true
    storage: true
