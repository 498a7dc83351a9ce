package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/cli/manifest"
)

type esoDataFrom struct {
	Extract remoteRef `json:"extract"`
	Find    *struct {
		remoteRef `json:",inline"`
		Path      string `json:"path"`
		Name      struct {
			Regexp string `json:"regexp"`
		} `json:"name"`
	} `json:"find"`
	SourceRef sourceRef `json:"sourceRef"`
	Rewrite   []struct {
		Regexp struct {
			Source string `json:"source"`
			Target string `json:"target"`
		} `json:"regexp"`
		Transform struct {
			Template string `json:"template"`
		} `json:"transform"`
	} `json:"rewrite"`
}

func (e *externalSecret) dataFromAt(i int) manifest.Node {
	return e.written.Find(fmt.Sprintf("dataFrom[%d]", i))
}

// extracted has the entry's property as its field, unless that is the one label to take of a 1Password item.
func (e *externalSecret) extracted(at manifest.Node, entry esoDataFrom) (r remote, onlyLabel string) {
	r, property := e.locate(at, entry.SourceRef, entry.Extract), entry.Extract.Property
	e.allowOnly(at.Find("extract.decodingStrategy"), entry.Extract.DecodingStrategy, "None")
	if r.isItem() {
		return r, labelOf(property)
	}
	if r.refs[0].Field = property; strings.ContainsAny(property, `.*?#|\[@!{/`) {
		e.fail(at, "the property %.100q can mean several things here: list its keys under data", property)
	}
	e.noteJSON(r.from)
	return r, ""
}

// imports returns the entries of dataFrom that give the same keys.
func (e *externalSecret) imports(at manifest.Node, entry esoDataFrom) (imports []v1alpha1.Value) {
	if entry.Find != nil {
		return []v1alpha1.Value{e.folder(at, entry)}
	}
	r, label := e.extracted(at, entry)
	var options []string
	switch {
	case label != "":
		options = append(options, "only="+regexp.QuoteMeta(label))
	case r.isItem():
		e.note("dataFrom takes both an item's files and its fields, where the operator took one or the other: list the keys under data if the Secret must have no more")
	case r.from.holdsJSON():
		options = append(options, "null=empty")
	}
	options = append(options, e.renames(at, entry, entry.Extract)...)
	if len(r.refs) > 1 {
		e.warn(at, "the manifests do not say which vault has this item, so each is optional, and the keys would go if the item did: "+
			"keep the right one under dataFrom, without optional=true")
		options = append(options, "optional=true")
	}
	for _, ref := range slices.Backward(r.refs) { // The last wins.
		imports = append(imports, v1alpha1.Value(e.reference(at, r.from, ref, options...)))
	}
	return imports
}

// folder is for find. The operator names each key by its secret's whole path.
func (e *externalSecret) folder(at manifest.Node, entry esoDataFrom) v1alpha1.Value {
	named := entry.Find.remoteRef
	named.Key = strings.TrimSuffix(entry.Find.Path, "/")
	r := e.locate(at, entry.SourceRef, named)
	e.allowOnly(at.Find("find.decodingStrategy"), named.DecodingStrategy, "None")
	takesAll := slices.Contains([]string{"", ".*", ".+", "(.*)"}, strings.Trim(entry.Find.Name.Regexp, "^$")) && entry.Find.Name.Regexp != "^$"
	if !e.failed() && (!strings.HasPrefix(r.from.store.Kind, "aws") || named.Key == "" || r.refs[0].Path != named.Key || !takesAll) {
		e.fail(at, "find: keyferry can take all of one folder in AWS, and does not search: give it a path and the regexp .*, or list the secrets under data")
		return ""
	}
	e.warn(at, "find: keyferry takes only the secrets directly in %.200s/, and the fields of one that is a JSON object: check that none lies deeper or is one", named.Key)
	r.refs[0].Children = true
	options := append([]string{"rename=^->" + strings.ReplaceAll(named.Key, "$", "$$") + "/"}, e.renames(at, entry, named)...)
	return v1alpha1.Value(e.reference(at, r.from, r.refs[0], options...))
}

var caseTransform = regexp.MustCompile(`^\{\{(?:\.value\|(upper|lower)|(upper|lower)\.value)\}\}$`)

// renames returns the options that spell keys as the operator did.
func (e *externalSecret) renames(at manifest.Node, entry esoDataFrom, named remoteRef) (options []string) {
	switch prefix, isPrefix := entry.prefix(); {
	case len(entry.Rewrite) == 0 && named.ConversionStrategy == "Unicode":
		return []string{"escape=unicode"}
	case len(entry.Rewrite) == 0:
		return []string{"escape=underscore"}
	case isPrefix:
		return []string{"prefix=" + prefix}
	}
	for i, rewrite := range entry.Rewrite {
		switch transform := caseTransform.FindStringSubmatch(strings.Join(strings.Fields(rewrite.Transform.Template), "")); {
		case rewrite.Regexp.Source != "" && !strings.Contains(rewrite.Regexp.Target, "->"):
			options = append(options, "rename="+rewrite.Regexp.Source+"->"+rewrite.Regexp.Target)
		case transform != nil && i == len(entry.Rewrite)-1:
			options = append(options, "case="+cmp.Or(transform[1], transform[2]))
		default:
			e.fail(at.Key("rewrite"), "rewrite: keyferry has regular expressions and then upper or lower case, and no more: list the keys under data")
		}
	}
	return options
}

// prefix recognises a rewrite that only puts fixed text before each key.
func (d esoDataFrom) prefix() (prefix string, found bool) {
	if len(d.Rewrite) != 1 {
		return "", len(d.Rewrite) == 0
	}
	pattern, replacement := d.Rewrite[0].Regexp.Source, d.Rewrite[0].Regexp.Target
	if pattern == "^" {
		prefix, found = replacement, true
	} else if strings.Trim(pattern, "^$") == "(.*)" || strings.Trim(pattern, "^$") == "(.+)" {
		prefix, found = strings.CutSuffix(strings.Replace(replacement, "${1}", "$1", 1), "$1")
	}
	return prefix, found && prefix != "" && len(validation.IsConfigMapKey(prefix+"x")) == 0
}

// imported finds a template's key among the entries of dataFrom, of which the last wins.
func (e *externalSecret) imported(key string) (field, error) {
	var candidates []candidate
	for i, entry := range slices.Backward(e.DataFrom) {
		prefix, isPrefix := entry.prefix()
		if !isPrefix || entry.Find != nil {
			return field{}, fmt.Errorf("the manifest does not say which field becomes %.100s: add that key under data", key)
		}
		r, label := e.extracted(e.dataFromAt(i), entry)
		if name, found := strings.CutPrefix(key, prefix); found && name != "" && (label == "" || label == name) {
			candidates = append(candidates, candidate{r.object(), name, r.key(name)})
		}
	}
	if len(candidates) == 0 {
		return field{}, fmt.Errorf("nothing under data or dataFrom gives %.100s: add that key under data", key)
	}
	e.noteSpelling()
	return firstOf(candidates[0], candidates[1:]...), nil
}

func (e *externalSecret) noteSpelling() {
	e.note("a template knows a field by its stored name, where the operator wrote _ for each character that a key cannot have: correct any such name in the result")
}

// allKeys is a template's whole dot.
func (e *externalSecret) allKeys(data map[string]func() pipeline) (pipeline, error) {
	if len(e.DataFrom) == 0 {
		var pairs []pipeline
		for _, key := range slices.Sorted(maps.Keys(data)) {
			pairs = append(pairs, literal(key), data[key]().then("toString"))
		}
		return call("dict", pairs...), nil
	}
	if entry := e.DataFrom[0]; len(data) == 0 && len(e.DataFrom) == 1 && entry.Find == nil && len(entry.Rewrite) == 0 {
		if r, label := e.extracted(e.dataFromAt(0), entry); label == "" {
			if e.noteSpelling(); r.isItem() {
				e.warn(r.at, "a loop over an item takes both its files and its fields, where the operator took one or the other: check that it has only one of them")
			}
			return r.object(), nil
		}
	}
	return "", errors.New("keyferry's loop is over one secret, or over keys that are listed: list the keys under data, with no dataFrom")
}
