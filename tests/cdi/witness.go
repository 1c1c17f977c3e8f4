// Reads CDI specs with the CDI project's own library, as Docker and Podman do.
//
// usage: cdi-witness FOLDER [DEVICE...]
//
// It fails unless the library and its schema accept every spec in the folder. It prints the
// devices' names, and the OCI configuration that a runtime gets for the devices that are named.
package main

import (
	"encoding/json"
	"log"
	"os"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"tags.cncf.io/container-device-interface/pkg/cdi"
	"tags.cncf.io/container-device-interface/pkg/cdi/validate"
	"tags.cncf.io/container-device-interface/schema"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	builtin := schema.BuiltinSchema()
	// The library falls back to a schema that accepts anything.
	if builtin.ValidateData([]byte("{}")) == nil {
		log.Fatal("the CDI schema did not load")
	}
	cdi.SetSpecValidator(validate.WithSchema(builtin))
	cache, err := cdi.NewCache(cdi.WithSpecDirs(os.Args[1]), cdi.WithAutoRefresh(false))
	must(err)
	must(cache.Refresh())

	config := oci.Spec{Process: &oci.Process{}}
	_, err = cache.InjectDevices(&config, os.Args[2:]...)
	must(err)
	must(json.NewEncoder(os.Stdout).Encode(map[string]any{"devices": cache.ListDevices(), "config": config}))
}
