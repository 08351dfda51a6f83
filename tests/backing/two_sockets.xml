<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" allowed_cpuset="0x3" nodeset="0x7" complete_nodeset="0x7" allowed_nodeset="0x7" gp_index="1">
    <object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" gp_index="2">
      <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" gp_index="3"/>
      <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" gp_index="4"/>
      <object type="PCIDev" gp_index="5" pci_busid="0000:01:00.0" pci_type="0200 [0000:0000] [0000:0000] 00">
        <object type="OSDev" gp_index="6" name="eth0" osdev_type="2"/>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x6" complete_nodeset="0x6" gp_index="7">
      <object type="NUMANode" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2" gp_index="8"/>
      <object type="NUMANode" os_index="2" cpuset="0x2" complete_cpuset="0x2" nodeset="0x4" complete_nodeset="0x4" gp_index="9"/>
      <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x6" complete_nodeset="0x6" gp_index="10"/>
      <object type="PCIDev" gp_index="11" pci_busid="0000:81:00.0" pci_type="0207 [0000:0000] [0000:0000] 00">
        <object type="OSDev" gp_index="12" name="mlx5_0" osdev_type="3"/>
      </object>
    </object>
  </object>
  <memattr name="Bandwidth" flags="5">
    <memattr_value target_obj_type="NUMANode" target_obj_gp_index="3" value="100000" initiator_cpuset="0x1"/>
    <memattr_value target_obj_type="NUMANode" target_obj_gp_index="8" value="100000" initiator_cpuset="0x2"/>
    <memattr_value target_obj_type="NUMANode" target_obj_gp_index="9" value="400000" initiator_cpuset="0x2"/>
  </memattr>
</topology>
