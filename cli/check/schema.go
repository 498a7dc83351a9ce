package check

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/keyferry/keyferry/charts"
	"github.com/keyferry/keyferry/cli/manifest"
)

// A schema is the part of OpenAPI that keyferry's CRDs use. The API server's validator knows
// no lines, and with CEL it would weigh on every server that shares this program.
type schema struct {
	Type                 string             `json:"type"`
	Properties           map[string]*schema `json:"properties"`
	AdditionalProperties *schema            `json:"additionalProperties"`
	Items                *schema            `json:"items"`
	Required             []string           `json:"required"`
	Enum                 []string           `json:"enum"`
	Pattern              *regexp.Regexp     `json:"pattern"`
	Format               string             `json:"format"`
	Minimum              *int64             `json:"minimum"`
	MinLength            int                `json:"minLength"`
	MaxLength            int                `json:"maxLength"`
	MinItems             int                `json:"minItems"`
	MaxItems             int                `json:"maxItems"`
	MaxProperties        int                `json:"maxProperties"`
	Validations          []struct {
		Rule    celRule `json:"rule"`
		Message string  `json:"message"`
	} `json:"x-kubernetes-validations"`
}

// reportKinds are those that only keyferry writes.
var reportKinds = []string{"Heartbeat", "IssueRecord", "Receipt", "Rotation", "WorkloadStatus"}

// schemas has that of each kind that people write.
var schemas = sync.OnceValue(func() map[string]*schema {
	byKind := map[string]*schema{}
	definitions, _ := manifest.Parse("crds.yaml", charts.CRDs)
	for _, definition := range definitions {
		kind, root := definition.Get("spec", "names", "kind").Text(), &schema{}
		if slices.Contains(reportKinds, kind) {
			continue
		}
		_, err := manifest.Decode(definition.Get("spec", "versions").Items()[0].Get("schema", "openAPIV3Schema"), root)
		utilruntime.Must(err)
		root.Properties["status"] = &schema{} // The API server ignores it.
		byKind[kind] = root
	}
	return byKind
})

// validate reports each fault in node, whose key is at. No message quotes a value.
func (s *schema) validate(at, node manifest.Node, path string, fail func(manifest.Node, string)) {
	report := func(message string) { fail(at, strings.TrimPrefix(path+": "+message, ": ")) }
	if mismatch := s.mismatch(node); mismatch != "" {
		report(mismatch)
		return
	}
	for _, validation := range s.Validations {
		if holds := validation.Rule.holds; holds != nil && !holds(node) {
			report(validation.Message)
		}
	}
	for _, name := range s.Required {
		if !node.Get(name).Exists() {
			report(name + " is missing: add it")
		}
	}
	for i, item := range node.Items() {
		if s.Items != nil {
			s.Items.validate(item, item, fmt.Sprintf("%s[%d]", path, i), fail)
		}
	}
	for key, value := range node.Entries() {
		inner := strings.TrimPrefix(fmt.Sprintf("%s.%.100s", path, key.Value), ".")
		switch field := s.Properties[key.Value]; {
		case s.AdditionalProperties != nil:
			s.AdditionalProperties.validate(key, value, inner, fail)
		case field == nil && s.Properties != nil:
			fail(key, inner+": there is no such field: check its indentation, or use "+strings.Join(slices.Sorted(maps.Keys(s.Properties)), ", "))
		case field != nil && value.Exists():
			field.validate(key, value, inner, fail)
		}
	}
}

func (s *schema) mismatch(node manifest.Node) string {
	switch s.Type {
	case "object":
		if !node.IsMap() {
			return "this must be a map: write KEY: VALUE lines under it"
		}
		return outOfRange(len(node.Content)/2, 0, s.MaxProperties, "entries")
	case "array":
		if !node.IsList() {
			return "this must be a list: start each entry with a dash"
		}
		return outOfRange(len(node.Content), s.MinItems, s.MaxItems, "entries")
	case "string":
		return s.mismatchOfText(node)
	case "integer":
		return s.mismatchOfNumber(node)
	case "boolean":
		if text := string(node.JSON()); text != "true" && text != "false" {
			return "this must be true or false, without quotes"
		}
		return ""
	default:
		return ""
	}
}

func (s *schema) mismatchOfText(node manifest.Node) string {
	switch {
	case !node.IsText():
		return notText
	case s.Enum != nil && !slices.Contains(s.Enum, node.Value):
		return "there is no such choice: write " + strings.Join(s.Enum, " or ")
	case s.Pattern != nil && strings.Contains(s.Pattern.String(), `\{namespace\}`):
		return "" // Compiling the access rule says the same in words.
	case s.Pattern != nil && !s.Pattern.MatchString(node.Value):
		return "it is not in the right form: make it match " + s.Pattern.String()
	default:
		return outOfRange(utf8.RuneCountInString(node.Value), s.MinLength, s.MaxLength, "characters")
	}
}

func (s *schema) mismatchOfNumber(node manifest.Node) string {
	number, err := strconv.ParseInt(string(node.JSON()), 10, 64)
	switch {
	case err != nil:
		return "this must be a whole number: write digits, without quotes"
	case s.Format == "int32" && number > math.MaxInt32:
		return fmt.Sprintf("it is too large: write at most %d", math.MaxInt32)
	case s.Minimum != nil && number < *s.Minimum:
		return fmt.Sprintf("it is too small: write at least %d, or remove it", *s.Minimum)
	default:
		return ""
	}
}

const notText = "YAML does not read this as text: put it in quotes"

func outOfRange(size, least, most int, unit string) string {
	switch {
	case size < least:
		return "it is empty: fill it in, or remove it"
	case most > 0 && size > most:
		return fmt.Sprintf("it has %d %s, over the limit of %d: shorten it", size, unit, most)
	default:
		return ""
	}
}

// A celRule is a validation in one of the few forms that the CRDs use.
// Its holds is nil for those that recipe.Parse repeats.
type celRule struct {
	text  string
	holds condition
}

func (r *celRule) UnmarshalText(text []byte) error {
	r.text = string(text)
	var fields []string
	for _, found := range regexp.MustCompile(`has\(self\.(\w+)\)`).FindAllStringSubmatch(r.text, -1) {
		fields = append(fields, found[1])
	}
	count := func(node manifest.Node) int {
		return len(slices.DeleteFunc(slices.Clone(fields), func(field string) bool { return !node.Get(field).Exists() }))
	}
	start, argument, _ := strings.Cut(r.text, "('")
	argument, rest, _ := strings.Cut(argument, "')")
	switch {
	case start == "self.matches":
		pattern := regexp.MustCompile(argument)
		r.holds = func(node manifest.Node) bool {
			duration, _ := time.ParseDuration(node.Value)
			return pattern.MatchString(node.Value) && (rest != " && duration(self) >= duration('1s')" || duration >= time.Second)
		}
	case start == "self.contains" && rest == "":
		r.holds = func(node manifest.Node) bool { return strings.Contains(node.Value, argument) }
	case strings.HasSuffix(r.text, ".exists_one(set, set)"):
		r.holds = func(node manifest.Node) bool { return count(node) == 1 }
	default:
		r.holds = parseCondition(r.text)
	}
	return nil
}
