{{/*
Checks a value against the part of JSON Schema that policies/schema.json uses, and prints a line for
each problem. Helm applies a schema only to values, and the policy is text.

It must never refuse what gpuwfq takes. So, as there, a number may stand for text, and a word may
have any letter case. A keyword that is not known here is passed over.

Takes `value`, `schema`, `definitions`, and `key`, which is the value's dotted name. With
`isAlternative`, the schema is one of an `anyOf`, where numbers have an alternative of their own.
*/}}
{{- define "gpuwfq.schema" -}}
{{- $here := . }}
{{- $value := .value }}
{{- $schema := .schema }}
{{- with get $schema "$ref" }}{{ $schema = get $here.definitions (base .) }}{{ end }}
{{- $types := dict "map" "object" "slice" "array" "string" "string" "bool" "boolean" "int64" "integer" "float64" "number" }}
{{- $type := get $types (kindOf $value) }}
{{- $fits := list $type }}
{{- if has $type (list "integer" "number") }}
  {{- $fits = list $type "number" }}
  {{- if not .isAlternative }}{{ $fits = append $fits "string" }}{{ end }}
{{- end }}
{{- $wanted := $schema.type | default $type }}
{{- if kindIs "string" $wanted }}{{ $wanted = list $wanted }}{{ end }}
{{- $isFit := false }}
{{- range $wanted }}{{ $isFit = or $isFit (has . $fits) }}{{ end }}

{{- if not $isFit }}
  {{- printf "%s: found %s; write %s\n" .key ($type | default "date") (join " or " $wanted) }}
{{- else if eq $type "object" }}
  {{- include "gpuwfq.schema.table" (dict "value" $value "schema" $schema "definitions" .definitions "key" .key) }}
{{- else if eq $type "array" }}
  {{- include "gpuwfq.schema.count" (list .key (len $value) $schema.minItems $schema.maxItems) }}
  {{- range $value }}
    {{- include "gpuwfq.schema" (dict "value" . "schema" ($schema.items | default dict) "definitions" $here.definitions "key" $here.key) }}
  {{- end }}
{{- else if eq $type "string" }}
  {{- if and $schema.pattern (not (regexMatch $schema.pattern (trim $value))) }}
    {{- printf "%s: %q does not match %s\n" .key $value $schema.pattern }}
  {{- end }}
{{- else if has "number" $fits }}
  {{- if and (hasKey $schema "minimum") (lt (float64 $value) $schema.minimum) }}
    {{- printf "%s: %v is too small; write at least %v\n" .key $value $schema.minimum }}
  {{- else if and (hasKey $schema "maximum") (gt (float64 $value) $schema.maximum) }}
    {{- printf "%s: %v is too large; write at most %v\n" .key $value $schema.maximum }}
  {{- end }}
{{- end }}

{{- $choices := $schema.enum }}
{{- if hasKey $schema "const" }}{{ $choices = list $schema.const }}{{ end }}
{{- if $choices }}
  {{- $word := toString $value | trim | lower }}
  {{- $words := toStrings $choices }}
  {{- if not (or (has $word $words) (has (regexReplaceAll "[_ ]" $word "-") $words)) }}
    {{- printf "%s: %q is not known; write %s\n" .key (toString $value) (join " or " $words) }}
  {{- end }}
{{- end }}

{{- range $schema.allOf }}
  {{- include "gpuwfq.schema" (dict "value" $value "schema" . "definitions" $here.definitions "key" $here.key) }}
{{- end }}
{{- with $schema.anyOf }}
  {{- $failures := list }}
  {{- range . }}
    {{- $failures = append $failures (include "gpuwfq.schema" (dict "value" $value "schema" . "definitions" $here.definitions "key" $here.key "isAlternative" true)) }}
  {{- end }}
  {{- if not (has "" $failures) }}{{ first $failures }}{{ end }}
{{- end }}
{{- end }}

{{- define "gpuwfq.schema.table" -}}
{{- $here := . }}
{{- $prefix := empty .key | ternary "" (print .key ".") }}
{{- $known := .schema.properties | default dict }}
{{- $others := .schema.additionalProperties }}
{{- include "gpuwfq.schema.count" (list .key (len .value) .schema.minProperties .schema.maxProperties) }}
{{- range .schema.required }}
  {{- if not (hasKey $here.value .) }}{{ printf "%s%s: missing\n" $prefix . }}{{ end }}
{{- end }}
{{- range $name, $value := .value }}
  {{- $key := print $prefix (quote $name | trimAll `"`) }}
  {{- with $here.schema.propertyNames }}
    {{- if or (not (regexMatch .pattern $name)) (eq $name (dig "not" "const" "" .)) }}
      {{- printf "%s: this name is not allowed\n" $key }}
    {{- end }}
  {{- end }}
  {{- $schema := get $known $name | default $others }}
  {{- if kindIs "map" $schema }}
    {{- include "gpuwfq.schema" (dict "value" $value "schema" $schema "definitions" $here.definitions "key" $key) }}
  {{- else if kindIs "bool" $schema }}
    {{- printf "%s: unknown key; write one of %s\n" $key (keys $known | sortAlpha | join ", ") }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes a key, its count of entries, and the least and the most, either of which may be nil. */}}
{{- define "gpuwfq.schema.count" -}}
{{- $count := index . 1 }}
{{- with index . 2 }}{{ if lt $count (int .) }}{{ printf "%s: is empty\n" (first $) }}{{ end }}{{ end }}
{{- with index . 3 }}{{ if gt $count (int .) }}{{ printf "%s: has more than %v entries\n" (first $) . }}{{ end }}{{ end }}
{{- end }}
