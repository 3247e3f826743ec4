package manifest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	metavalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/config/crd"
)

// rules is one kind's CRD, compiled.
type rules struct {
	structural *schema.Structural
	openAPI    validation.SchemaValidator
	cel        *cel.Validator
}

// kinds compiles each CRD when it is first needed.
var kinds = map[string]func() (*rules, error){
	"BrokerConnection":          compiled("brokerconnections"),
	"DeadLetterReplay":          compiled("deadletterreplays"),
	v1alpha1.KindDeliveryPolicy: compiled("deliverypolicies"),
	v1alpha1.KindOutboxRelay:    compiled("outboxrelays"),
}

func compiled(plural string) func() (*rules, error) {
	return sync.OnceValues(func() (*rules, error) {
		text, err := crd.Files.ReadFile("bases/" + v1alpha1.GroupVersion.Group + "_" + plural + ".yaml")
		if err != nil {
			return nil, err
		}
		var definition apiextensionsv1.CustomResourceDefinition
		if err := yaml.Unmarshal(text, &definition); err != nil {
			return nil, err
		}
		var props apiextensions.JSONSchemaProps
		if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(definition.Spec.Versions[0].Schema.OpenAPIV3Schema, &props, nil); err != nil {
			return nil, err
		}
		r := &rules{}
		if r.structural, err = schema.NewStructural(&props); err != nil {
			return nil, err
		}
		r.cel = cel.NewValidator(r.structural, true, celconfig.PerCallLimit)
		r.openAPI, _, err = validation.NewSchemaValidator(&props)
		return r, err
	})
}

// IsWaybill reports whether the document is meant as one of Waybill's resources, however misspelt.
func (d Document) IsWaybill() bool {
	version := strings.ToLower(d.Text("apiVersion"))
	group, _, _ := strings.Cut(version, "/")
	return strings.HasPrefix(group, "waybill") || kinds[d.Text("kind")] != nil && (!strings.Contains(group, ".") || editDistance(group, v1alpha1.GroupVersion.Group) <= 2)
}

// Admit does to a document what the API server does on a create: it applies the defaults, and checks
// fields, schema and CEL rules. If it finds no fault, it fills in the typed resource.
func (d Document) Admit(ctx context.Context, namespace string, resource any) []*Fault {
	if version := v1alpha1.GroupVersion.String(); d.Text("apiVersion") != version {
		return []*Fault{d.Faultf("apiVersion", "apiVersion must be %s", version)}
	}
	compile := kinds[d.Text("kind")]
	if compile == nil {
		return []*Fault{d.Faultf("kind", "Waybill has no kind %q%s", d.Text("kind"), Suggest(d.Text("kind"), slices.Collect(maps.Keys(kinds))))}
	}
	r, err := compile()
	if err != nil {
		return []*Fault{d.Faultf("kind", "load the schema: %v", err)}
	}
	object := runtime.DeepCopyJSON(d.Object)
	delete(object, "status")
	faults := d.admitMetadata(object, namespace)
	unknown := pruning.PruneWithOptions(object, r.structural, true, schema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
	faults = append(faults, listFaults(d, unknown, func(path string) *Fault {
		return d.Faultf(path, "unknown field %s%s", path, suggestField(r.structural, path))
	})...)
	defaulting.PruneNonNullableNullsWithoutDefaults(object, r.structural)
	defaulting.Default(object, r.structural)
	errs := append(validation.ValidateCustomResource(nil, object, r.openAPI), listtype.ValidateListSetsAndMaps(nil, r.structural, object)...)
	// The rules take the schema for granted, and a misspelt field would look like a missing one.
	if len(errs)+len(faults) == 0 {
		errs, _ = r.cel.Validate(ctx, nil, r.structural, object, nil, celconfig.RuntimeCELCostBudget)
	}
	if faults = append(faults, d.faultsOf(errs)...); len(faults) > 0 {
		slices.SortFunc(faults, func(a, b *Fault) int { return cmp.Or(a.Line-b.Line, cmp.Compare(a.Message, b.Message)) })
		return faults
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object, resource); err != nil {
		return []*Fault{d.Faultf("spec", "%v", err)}
	}
	return nil
}

// admitMetadata also fills in the namespace, and a name for generateName.
func (d Document) admitMetadata(object map[string]any, namespace string) (faults []*Fault) {
	var meta metav1.ObjectMeta
	var unknown []error
	text, err := json.Marshal(object["metadata"])
	if err == nil {
		unknown, err = strictjson.UnmarshalStrict(text, &meta)
	}
	if err == nil {
		if meta.Namespace = cmp.Or(meta.Namespace, namespace); meta.Name == "" && meta.GenerateName != "" {
			meta.Name = fmt.Sprintf("%sline%d", meta.GenerateName, d.node.Line)
		}
		object["metadata"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&meta)
	}
	if err != nil {
		return []*Fault{d.Faultf("metadata", "metadata: %s; names, labels and annotations are text, so quote numbers and booleans", strings.TrimPrefix(err.Error(), "json: "))}
	}
	faults = listFaults(d, unknown, func(err error) *Fault { return d.Faultf("metadata", "metadata: %v", err) })
	return append(faults, d.faultsOf(metavalidation.ValidateObjectMeta(&meta, true, metavalidation.NameIsDNSSubdomain, field.NewPath("metadata")))...)
}

// maxListed bounds the faults of one sort in one resource, since finding each one's line takes a
// pass over its siblings.
const maxListed = 100

func listFaults[T any](d Document, causes []T, describe func(T) *Fault) (faults []*Fault) {
	for _, cause := range causes[:min(len(causes), maxListed)] {
		faults = append(faults, describe(cause))
	}
	if more := len(causes) - maxListed; more > 0 {
		faults = append(faults, d.Faultf("", "the resource that starts here has %d more such faults than are listed", more))
	}
	return faults
}

func (d Document) faultsOf(errs field.ErrorList) []*Fault {
	return listFaults(d, errs, func(err *field.Error) *Fault {
		// The detail says what is wrong. The value may be a URL with a password in it.
		message := cmp.Or(strings.TrimPrefix(err.Detail, err.Field+" in body "), err.Type.String())
		if given, isText := err.BadValue.(string); isText && err.Type == field.ErrorTypeNotSupported {
			message = fmt.Sprintf("%q is not one of the %s", given, message)
		} else if strings.HasPrefix(message, "must be of type duration") {
			message = "must be a duration in whole units, largest first, such as 500ms, 1h30m or 7d"
		}
		if err.Field != "<nil>" && err.Field != "" {
			message = err.Field + ": " + message
		}
		return d.Faultf(err.Field, "%s", message)
	})
}

func suggestField(s *schema.Structural, path string) string {
	for key := range strings.SplitSeq(path, ".") {
		key, _, indexed := strings.Cut(key, "[")
		next, known := s.Properties[key]
		if !known {
			return Suggest(key, slices.Collect(maps.Keys(s.Properties)))
		}
		if s = &next; indexed && s.Items != nil {
			s = s.Items
		}
	}
	return ""
}
