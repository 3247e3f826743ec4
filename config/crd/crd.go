// Package crd embeds the generated CustomResourceDefinitions, so that manifests can be validated
// with no cluster.
package crd

import "embed"

// Files holds bases/waybill.dev_<plural>.yaml for each kind.
//
//go:embed bases/*.yaml
var Files embed.FS
