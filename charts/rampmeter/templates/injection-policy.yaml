{{- $version := include "rampmeter.injectionPolicyVersion" . }}
{{- if $version }}
# Adds the waiter and lengthens probes while no replica runs. It can't tell whether one does, so a live webhook undoes both.
# No guard can trip at night, so it passes over any pod for which it can't show that the waiter is safe.
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  {{- include "rampmeter.metadata" . | nindent 2 }}
spec:
  failurePolicy: Ignore
  # A second run would come after the webhook, which has the last word.
  reinvocationPolicy: Never
  # Once a built-in kind has lost its last binding, the API server keeps its params stale until it restarts.
  paramKind: {apiVersion: rampmeter.dev/v1alpha1, kind: InjectionPermit}
  matchConstraints:
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    {{- include "rampmeter.pacedPods" . | nindent 4 }}
  matchConditions:
    - name: is-permitted
      expression: >-
        !params.spec.paused && !has(params.spec.doubtedSince) && request.namespace in params.spec.namespaces &&
        !has(params.spec.namespaces[request.namespace].withheld)
    - name: may-name-our-pull-secrets
      expression: >-
        size(params.spec.pullSecrets) == 0 ||
        object.spec.?serviceAccountName.orValue('') in params.spec.namespaces[request.namespace].?serviceAccounts.orValue([])
    {{- include "rampmeter.isOrdinaryPod" . | nindent 4 }}
    # A Job's own deadline and failure policy can't be seen from here.
    - name: has-no-job-or-deadline
      expression: >-
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'Job') &&
        !has(object.spec.activeDeadlineSeconds)
    - name: has-nothing-of-ours
      expression: >-
        !(object.spec.containers + object.spec.?initContainers.orValue([])).exists(each, each.name == 'rampmeter') &&
        !object.spec.?volumes.orValue([]).exists(volume, volume.name == 'rampmeter-ticket') &&
        !object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'rampmeter.dev/start')
    - name: has-room-for-a-ticket
      expression: >-
        object.metadata.?annotations.orValue({}).transformList(key, text, size(key) + size(bytes(text))).sum() +
        150 * size(object.spec.containers + object.spec.?initContainers.orValue([])) < 250000
    - name: has-memory-for-the-waiter
      expression: >-
        [object.spec.containers[0].?resources.?limits.?memory, object.spec.?resources.?limits.?memory].all(limit,
          !quantity(limit.orValue('32Mi')).isLessThan(quantity('32Mi')))
    # The waiter copies the first app's resources, and must not be handed a device.
    - name: has-plain-resources
      expression: >-
        [object.spec.containers[0].?resources.?requests, object.spec.containers[0].?resources.?limits].all(side,
          side.orValue({}).all(name, name in ['cpu', 'memory', 'ephemeral-storage'] || name.startsWith('hugepages-')))
    - name: asks-for-no-other-platform
      expression: >-
        object.spec.?os.?name.orValue('linux') == 'linux' &&
        [{'kubernetes.io/os': dyn(['linux']), 'kubernetes.io/arch': dyn(params.spec.architectures)}].all(ours,
          object.spec.?nodeSelector.orValue({}).all(key, value, !(key in ours) || value in ours[key]) &&
          object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([]).all(term,
            term.?matchExpressions.orValue([]).all(rule, !(rule.key in ours) || rule.operator != 'In' ||
              rule.?values.orValue([]).exists(value, value in ours[rule.key]))))
    - name: cannot-land-on-a-foreign-node
      expression: >-
        params.spec.foreignNodes.all(kind, !has(object.spec.nodeName) && (
          object.spec.?nodeSelector.orValue({}).exists(key, value, key in kind.labels && kind.labels[key] != value) ||
          kind.taints.exists(taint, !object.spec.?tolerations.orValue([]).exists(own, own.?key.orValue('') in [dyn(''), taint]))))
  variables:
    - {name: permit, expression: "params.spec.namespaces[request.namespace]"}
    - {name: app, expression: "object.spec.containers[0]"}
    - {name: inits, expression: "object.spec.?initContainers.orValue([])"}
    - name: lastPlainInit
      expression: >-
        ([-1] + variables.inits.transformList(index, init, init.?restartPolicy.orValue('') != 'Always', index)).max()
    # After every plain init container, and ahead of the first sidecar whose probes can kill it.
    - name: place
      expression: >-
        ([size(variables.inits)] + variables.inits.transformList(index, init,
          index > variables.lastPlainInit && (has(init.startupProbe) || has(init.livenessProbe)), index)).min()
    - {name: requests, expression: "variables.app.?resources.?requests.orValue({})"}
    - {name: limits, expression: "variables.app.?resources.?limits.orValue({})"}
    # A copy passes whatever the app passes, even a LimitRange that is newer than the permit. But the static CPU manager
    # would pin whole cores for it.
    - name: hasWholeCores
      expression: >-
        'cpu' in variables.requests && 'cpu' in variables.limits && variables.requests.cpu == variables.limits.cpu &&
        quantity(variables.limits.cpu).isInteger() && quantity(variables.limits.cpu).isGreaterThan(quantity('0'))
    # OpenShift assigns UIDs itself, and accepts no other.
    - name: user
      expression: >-
        [variables.app.?securityContext.?runAsUser.orValue(0), object.spec.?securityContext.?runAsUser.orValue(0), dyn(65532)]
        .filter(user, user != 0)[0]
    # One SCC must fit all containers, and the older ones refuse any seccomp profile.
    - name: takesSeccompProfile
      expression: >-
        !('openshift.io/scc' in object.metadata.?annotations.orValue({})) ||
        variables.app.?securityContext.?seccompProfile.hasValue()
    - name: missingSecrets
      expression: >-
        params.spec.pullSecrets.filter(name, !object.spec.?imagePullSecrets.orValue([]).exists(own, own.?name.orValue('') == name))
    - name: waiter
      expression: >-
        {
          'name': dyn('rampmeter'),
          'image': dyn(params.spec.image),
          'imagePullPolicy': dyn('IfNotPresent'),
          'args': dyn(object.spec.?runtimeClassName.orValue('runc') in ['runc', 'crun', 'youki', 'nvidia'] ?
            ['wait'] : ['wait', '--blind']),
          'resources': dyn({'requests': dyn(variables.requests), 'limits': dyn(variables.limits)}.transformMap(side, amounts,
            amounts.transformMap(name, amount, name == 'cpu' && variables.hasWholeCores ? '999m' : amount))),
          'securityContext': dyn({
            'allowPrivilegeEscalation': dyn(false),
            'capabilities': dyn({'drop': ['ALL']}),
            'readOnlyRootFilesystem': dyn(true),
            'runAsNonRoot': dyn(true),
            'runAsUser': dyn(variables.user)
          }),
          'volumeMounts': dyn([{
            'name': dyn('rampmeter-ticket'),
            'mountPath': dyn('/var/run/secrets/kubernetes.io/serviceaccount'),
            'readOnly': dyn(true)
          }])
        }
    - name: volume
      expression: >-
        {
          'name': dyn('rampmeter-ticket'),
          'downwardAPI': dyn({'items': [{
            'path': dyn('ticket'),
            'fieldRef': dyn({'fieldPath': "metadata.annotations['rampmeter.dev/ticket']"})
          }]})
        }
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - name: workloads
      expression: >-
        [object.metadata.?labels[?'pod-template-hash'].orValue('')].map(hash,
          object.metadata.?ownerReferences.orValue([]).filter(owner, owner.?controller.orValue(false)).map(owner,
            owner.kind == 'ReplicaSet' && owner.name.endsWith('-' + hash) ?
              'Deployment/' + owner.name.substring(0, size(owner.name) - size(hash) - 1) : owner.kind + '/' + owner.name))[0]
    # The first of these that can be read counts. The result is the seconds to add, or -1 for auto.
    - name: setting
      expression: >-
        ([
          string(variables.annotations[?'rampmeter.dev/longer-probes'].orValue('')).trim(),
          variables.workloads.exists(name, name in variables.permit.?keepOwnProbes.orValue([])) ? 'off' : '',
          '{{ include "rampmeter.longerProbes" . }}'
        ].map(text, text == 'auto' ? -1 : text in ['off', 'false'] ? 0 :
          text != '' && text.matches('^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,5}s)?$') &&
          duration(text) >= duration('1s') && duration(text) <= duration('24h') ? duration(text).getSeconds() : -2
        ).filter(seconds, seconds != -2) + [-1])[0]
    # For each container that a probe can kill: the number to raise, and the seconds that each step of it adds.
    - name: probed
      expression: >-
        (object.spec.containers.transformList(index, each, [dyn('/spec/containers/' + string(index)), dyn(each)]) +
          variables.inits.transformList(index, each, each.?restartPolicy.orValue('') == 'Always',
            [dyn('/spec/initContainers/' + string(index)), dyn(each)]))
        .filter(pair, has(pair[1].startupProbe) || has(pair[1].livenessProbe))
        .map(pair, has(pair[1].startupProbe) ? {
          'name': dyn(pair[1].name), 'probe': dyn(pair[1].startupProbe), 'path': dyn(pair[0] + '/startupProbe/'),
          'field': dyn('failureThreshold'), 'least': dyn(1), 'step': dyn(pair[1].startupProbe.periodSeconds),
          'now': dyn(pair[1].startupProbe.failureThreshold)
        } : {
          'name': dyn(pair[1].name), 'probe': dyn(pair[1].livenessProbe), 'path': dyn(pair[0] + '/livenessProbe/'),
          'field': dyn('initialDelaySeconds'), 'least': dyn(0), 'step': dyn(1),
          'now': dyn(pair[1].livenessProbe.?initialDelaySeconds.orValue(0))
        })
    # What the owner wrote. A copy of a lengthened pod has that in its record.
    - name: own
      expression: >-
        variables.probed.map(each, [string(variables.annotations[?('probes.rampmeter.dev/' + each.name)].orValue('')).split(' ')].map(words,
          size(words) == 4 && words[0] == each.field && words[2] == 'to' && words[3] == string(each.now) &&
          words[1].matches('^[0-9]{1,10}$') && int(words[1]) >= each.least && int(words[1]) < each.now ?
            int(words[1]) : int(each.now))[0])
    - name: patience
      expression: >-
        variables.probed.transformList(index, each, int(each.probe.?initialDelaySeconds.orValue(0)) +
          int(each.probe.periodSeconds) * (int(each.probe.failureThreshold) - 1) - (int(each.now) - variables.own[index]) * int(each.step))
    - name: shortfall
      expression: "variables.patience.map(own, int(variables.permit.?minPatienceSeconds.orValue(0)) - own)"
    - name: steps
      expression: >-
        variables.patience.transformList(index, own, ([
          variables.shortfall[index], variables.setting >= 0 ? variables.setting : own >= 100 ? 300 : own <= 20 ? 60 : 3 * own
        ].max() + int(variables.probed[index].step) - 1) / int(variables.probed[index].step))
    # It rounds up, unless only rounding down keeps auto between 1m and 5m.
    - name: raised
      expression: >-
        variables.steps.transformList(index, steps, [2147483647, variables.own[index] + steps - (
          variables.setting < 0 && steps * int(variables.probed[index].step) > 300 &&
          (steps - 1) * int(variables.probed[index].step) >= [60, variables.shortfall[index]].max() ? 1 : 0)].min())
  # One mutation, since a failure skips only its own. `Ignore` does not cover a patch with a misspelt field.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          dyn(namespaceObject.metadata).uid != variables.permit.uid ? [] :
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
          (has(object.spec.initContainers) ? [] : [JSONPatch{op: 'add', path: '/spec/initContainers', value: []}]) +
          (has(object.spec.volumes) ? [] : [JSONPatch{op: 'add', path: '/spec/volumes', value: []}]) +
          variables.probed.transformList(index, each, variables.raised[index] != each.now,
            JSONPatch{op: 'add', path: each.path + each.field, value: variables.raised[index]}) +
          variables.annotations.filter(key, key.startsWith('probes.rampmeter.dev/') || key == 'rampmeter.dev/no-waiter').map(key,
            JSONPatch{op: 'remove', path: '/metadata/annotations/' + jsonpatch.escapeKey(key)}) +
          variables.probed.transformList(index, each, variables.raised[index] > variables.own[index], JSONPatch{
            op: 'add',
            path: '/metadata/annotations/probes.rampmeter.dev~1' + each.name,
            value: each.field + ' ' + string(variables.own[index]) + ' to ' + string(variables.raised[index])
          }) +
          [
            JSONPatch{op: 'add', path: '/spec/initContainers/' + string(variables.place), value: variables.waiter},
            JSONPatch{op: 'add', path: '/spec/volumes/-', value: variables.volume},
            JSONPatch{op: 'add', path: '/metadata/annotations/rampmeter.dev~1ticket', value: variables.permit.ticket},
            JSONPatch{op: 'add', path: '/metadata/annotations/rampmeter.dev~1injected-by', value: 'policy'}
          ] +
          (!variables.takesSeccompProfile ? [] : [JSONPatch{
            op: 'add',
            path: '/spec/initContainers/' + string(variables.place) + '/securityContext/seccompProfile',
            value: {'type': 'RuntimeDefault'}
          }]) +
          (size(variables.missingSecrets) == 0 ? [] :
            (has(object.spec.imagePullSecrets) ? [] : [JSONPatch{op: 'add', path: '/spec/imagePullSecrets', value: []}]) +
            variables.missingSecrets.map(name, JSONPatch{op: 'add', path: '/spec/imagePullSecrets/-', value: {'name': name}}) +
            [JSONPatch{
              op: 'add',
              path: '/metadata/annotations/rampmeter.dev~1added-pull-secrets',
              value: variables.missingSecrets.join(',')
            }])
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- include "rampmeter.metadata" . | nindent 2 }}
spec:
  policyName: rampmeter
  paramRef: {name: rampmeter, parameterNotFoundAction: Allow}
{{- end }}
