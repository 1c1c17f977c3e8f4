{{/*
Refuses a bad policy with no cluster: its TOML, its schema, and the commonest faults that a schema
cannot see. `gpuwfq validate` has the last word, in the hook. Each check prints a line for a problem.
*/}}
{{- define "gpuwfq.checkPolicy" -}}
{{- /* gpuwfq takes any kind of space in a rate, and the patterns here know only one. */}}
{{- $policy := regexReplaceAll `\p{Z}` .Values.policy " " | fromToml }}
{{- $schema := .Files.Get "files/policy.schema.json" | mustFromJson }}
{{- $problems := "" }}
{{- if hasKey $policy "Error" }}
  {{- $problems = toString $policy.Error }}
{{- else }}
  {{- $problems = include "gpuwfq.schema" (dict "value" $policy "schema" $schema "definitions" $schema.definitions "key" "") }}
{{- end }}
{{- /* These count on the shapes that the schema gives. */}}
{{- if not $problems }}
  {{- $problems = print (include "gpuwfq.policy.names" $policy) (include "gpuwfq.policy.dscps" $policy) (include "gpuwfq.policy.rates" $policy) }}
{{- end }}
{{- with $problems }}
  {{- include "gpuwfq.refuse" (print "the policy is invalid:\n" (trunc 4000 .) "\n`gpuwfq validate FILE` gives lines and remedies") }}
{{- end }}
{{- range $policy.gpu }}
  {{- if and (hasKey . "mig") (not $.Values.manageMig) }}
    {{- include "gpuwfq.refuse" "the policy has `mig` keys, which take a privileged agent; set manageMig=true" }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Each class that is named must exist. */}}
{{- define "gpuwfq.policy.names" -}}
{{- $named := list (list "default_class" .default_class) }}
{{- range $namespace, $classes := dig "kubernetes" "annotations" dict . }}
  {{- range $classes }}{{ $named = append $named (list "kubernetes.annotations" .) }}{{ end }}
{{- end }}
{{- range .gpu }}
  {{- range toStrings (.reserve | default list) }}{{ $named = append $named (list "gpu.reserve" .) }}{{ end }}
  {{- if kindIs "map" .mig }}
    {{- range without (keys .mig) "shared" }}{{ $named = append $named (list "gpu.mig" .) }}{{ end }}
  {{- end }}
{{- end }}
{{- range $named }}
  {{- if not (hasKey $.class (last . | toString)) }}
    {{- printf "%s: there is no class %q\n" (first .) (last . | toString) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Once there is a link, each class has a DSCP of its own. */}}
{{- define "gpuwfq.policy.dscps" -}}
{{- $numbers := dict "BE" 0 "DF" 0 "LE" 1 "VA" 44 "EF" 46 }}
{{- range $major := until 8 }}
  {{- $_ := set $numbers (printf "CS%d" $major) (mul $major 8) }}
  {{- if has $major (list 1 2 3 4) }}
    {{- range list 1 2 3 }}{{ $_ := set $numbers (printf "AF%d%d" $major .) (add (mul $major 8) (mul . 2)) }}{{ end }}
  {{- end }}
{{- end }}
{{- $owners := dict }}
{{- range $name, $class := .class }}
  {{- if hasKey $class "dscp" }}
    {{- $word := toString $class.dscp | nospace | upper }}
    {{- $number := hasKey $numbers $word | ternary (get $numbers $word | toString) $word }}
    {{- if not (regexMatch `^\+?[0-9]` $number) }}
      {{- printf "class.%s.dscp: %q is not a DSCP\n" $name $word }}
    {{- else if hasKey $owners $number }}
      {{- printf "class.%s.dscp: class %s has the same\n" $name (get $owners $number) }}
    {{- end }}
    {{- $_ := set $owners $number $name }}
  {{- else if $.link }}
    {{- printf "class.%s.dscp: missing\n" $name }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Rates are in bits, and the guaranteed ones fit in each link whose rate is written. */}}
{{- define "gpuwfq.policy.rates" -}}
{{- $spelling := `^[0-9.]+(%|(?i:([kmgt]i?)?)((?i:bits?(/s|/sec)?)|b(?i:/s|/sec)))$` }}
{{- $rates := dict }}
{{- $percent := 0.0 }}
{{- $bits := 0.0 }}
{{- range $name, $class := .class }}
  {{- range $key, $rate := pick $class "rate" "ceil" }}{{ $_ := set $rates (printf "class.%s.%s" $name $key) $rate }}{{ end }}
  {{- $rate := $class.rate | default "" | toString | nospace }}
  {{- if hasSuffix "%" $rate }}{{ $percent = addf $percent (trimSuffix "%" $rate) }}{{ end }}
  {{- $bits = addf $bits (include "gpuwfq.policy.bits" $rate) }}
{{- end }}
{{- if gt $percent 100.001 }}{{ printf "the classes' rates add up to %v%%; keep them within 100%%\n" $percent }}{{ end }}
{{- range .link }}
  {{- if hasKey . "rate" }}
    {{- $_ := set $rates (printf "the rate of link %q" (toString .interface)) .rate }}
    {{- $link := include "gpuwfq.policy.bits" .rate | float64 }}
    {{- if and $link (gt (addf $bits (divf (mulf $link $percent) 100)) (mulf $link 1.001)) }}
      {{- printf "the classes' rates add up to more than the rate of link %q\n" (toString .interface) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $key, $rate := $rates }}
  {{- if not (toString $rate | nospace | regexMatch $spelling) }}
    {{- printf "%s: %q is not a rate in bits; write one such as \"300mbit\" or \"30%%\"\n" $key (toString $rate) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* A rate's bits a second, or 0 for a percentage or a rarer spelling. */}}
{{- define "gpuwfq.policy.bits" -}}
{{- $text := toString . | nospace | lower }}
{{- $scales := dict "kb" 1e3 "mb" 1e6 "gb" 1e9 "tb" 1e12 }}
{{- $number := regexFind "^[0-9.]{1,20}" $text }}
{{- mulf $number (trimPrefix $number $text | trunc 2 | get $scales | default 0) }}
{{- end }}
