<!-- The small test machine, with a switch that a virtual machine would hide. -->
<system version="1">
  <cpu numaid="0">
    <pci busid="ffff:ff:01.0" class="0x060400">
      <pci busid="0000:12:00.0" class="0x030200"/>
      <pci busid="0000:a0:00.0" class="0x030200"/>
      <pci busid="0000:13:00.0" class="0x020000"/>
    </pci>
  </cpu>
</system>
