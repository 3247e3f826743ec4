package image

import "path/filepath"

// caRoots is where Go looks for the public authorities first, and where Debian keeps them.
const caRoots = "/etc/ssl/certs/ca-certificates.crt"

// Programs are the commands in Waybill's image, each at the top of its file system.
var Programs = []string{"manager", "relay", "dispatcher"}

// Waybill is the image that the Dockerfile describes, made from the programs in binDir.
func Waybill(binDir string, tags ...string) Spec {
	spec := Spec{Tags: tags, Files: map[string]string{caRoots: caRoots}, Cmd: []string{"/manager"}}
	for _, program := range Programs {
		spec.Files["/"+program] = filepath.Join(binDir, program)
	}
	return spec
}
